"""Readers for data sets of tactile images labelled with poses."""
