"""One kernel operator over dense and sparse rows. Nothing above it knows the data layout."""
