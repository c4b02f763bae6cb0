"""A bounds-checked cursor for git's binary formats."""


class Malformed(ValueError):
    pass


class Cursor:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self.data):
            raise Malformed("the file ends too soon")
        return self.data[start : self.position]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def until_nul(self) -> bytes:
        end = self.data.find(0, self.position)
        return self.take((len(self.data) if end < 0 else end) + 1 - self.position)[:-1]

    def varint(self) -> int:
        value = -1
        for _ in range(10):
            byte = self.take(1)[0]
            value = (value + 1) << 7 | byte & 0x7F
            if byte < 0x80:
                return value
        raise Malformed("a number is too long")
