def zero_page(path, size=4096):
    """Zeroes some bytes in the middle of a file, in place, as a failing disk or copy would."""
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(size))
