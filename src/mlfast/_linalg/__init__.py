"""Dense linear algebra on the pool, whose bits do not depend on the threads."""
