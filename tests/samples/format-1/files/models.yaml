profiles:
  m:
    type: openai-compatible
    default_model: mock
    base_url: http://127.0.0.1:18777
default: m
