"""The leading eigenvectors of a centred kernel matrix."""
