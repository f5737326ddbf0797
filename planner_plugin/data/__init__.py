"""The dataset record, its column schema and the encoding of observations."""
