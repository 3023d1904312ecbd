"""A subscription service on FastAPI, SQLAlchemy, Postgres and Torpor."""
