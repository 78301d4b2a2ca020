apiVersion: v2
name: muaz
description: A self-hosted gateway for AI agents
version: 0.1.0
appVersion: 0.1.0
