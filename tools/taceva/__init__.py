"""TacEva (Cong, Oh, Fan, Luo, Althoefer and Zhang, 2025): grading of vision-based tactile sensors."""
