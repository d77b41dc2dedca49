"""Analysis of real data sets: pin tracking, pose conventions and identification of the skin model."""
