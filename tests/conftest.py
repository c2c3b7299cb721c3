from hypothesis import HealthCheck, settings

# By default Hypothesis fails a test whose examples are slow to draw or to run, as they are on a busy machine.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")
