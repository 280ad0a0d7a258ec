"""What the support vector machines share: the training set, the dual problems and the predictor."""
