name: builtin
version: 1.0.0
description: What comes inside muaz
