"""`pick`: concrete valid sizes, by nearness, area or memory."""
