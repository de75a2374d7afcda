"""Is NEW worse than OLD? `live` runs both; `stored` reads what `bench` measured of each."""
