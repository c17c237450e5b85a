"""The steps that run the user's code, and what it takes to send that code to workers and to resume it."""
