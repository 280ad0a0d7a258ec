"""How far a new observation may lie from a prediction, as held-out errors show."""
