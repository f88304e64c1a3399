"""Many inputs in one task: `map(chunk=)` and `@app.task(batch=)`."""
