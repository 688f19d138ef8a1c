"""Running a model forward, and scoring or checking what comes out."""
