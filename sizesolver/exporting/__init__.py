"""An answer in forms that other tools take."""
