"""The one dual solver behind classification, regression and the one-class problem."""
