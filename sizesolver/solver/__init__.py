"""From conditions to sets of sizes, and the proof that the two agree."""
