//! A lock-free routing engine with RabbitMQ's exchange rules.
