class Rounds:
    steps: int
    stalled: bool
