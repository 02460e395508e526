"""Sets of sizes in closed form: on one axis (Line), on several (Grid), with relations (Region)."""
