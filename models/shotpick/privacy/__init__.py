"""Replaces the values that identify a person with placeholders, such as `<user_id_1>`."""
