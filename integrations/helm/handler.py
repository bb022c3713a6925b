def main(_event: object, _context: object) -> str:
    return "Hello, world!"
