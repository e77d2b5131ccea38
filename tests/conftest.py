from hypothesis import settings

# The same examples on every run. No deadline, since the first call of a kernel compiles it.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
