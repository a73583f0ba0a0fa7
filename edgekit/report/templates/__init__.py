"""The page, with one file for each section."""
