"""Event streams: the Faust app, Kafka topics and clients, and record decoding."""
