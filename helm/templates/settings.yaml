apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "muaz.name" . }}-pins
  namespace: {{ .Release.Namespace | quote }}
data:
  {{- /* As JSON, since Helm's YAML would write a million as 1e+06. */}}
  pins.yaml: {{ toJson .Values.pins | toJson }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "muaz.name" . }}-defaults
  namespace: {{ .Release.Namespace | quote }}
data:
  models.yaml: {{ toJson .Values.defaults.models | toJson }}
  mcp.json: {{ toJson .Values.defaults.mcp | toJson }}
