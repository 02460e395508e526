"""From conditions to sets of sizes, and the Z3 proof that the two agree."""
