{{- range include "muaz.units" . | fromJsonArray }}
{{- $this := dict "root" $ "unit" . }}
{{- if .knative }}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  {{- include "muaz.metadata" $this | nindent 2 }}
    {{- if not .exposed }}
    networking.knative.dev/visibility: cluster-local
    {{- end }}
spec:
  template:
    metadata:
      labels:
        {{- include "muaz.selector" $this | nindent 8 }}
      annotations:
        autoscaling.knative.dev/min-scale: "0"
        {{- /* The workspace is one pod's. */}}
        autoscaling.knative.dev/max-scale: "1"
        autoscaling.knative.dev/scale-down-delay: {{ $.Values.knative.idle }}
        {{- include "muaz.podAnnotations" $this | nindent 8 }}
    spec:
      {{- /* The longest request, and the time to drain as well. By default Knative allows no more. */}}
      timeoutSeconds: 600
      {{- include "muaz.pod" $this | nindent 6 }}
{{- else }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "muaz.metadata" $this | nindent 2 }}
spec:
  {{- if ne .role "hub" }}
  replicas: 1
  {{- else if not $.Values.hub.autoscaling.enabled }}
  replicas: {{ int $.Values.hub.replicas }}
  {{- end }}
  {{- if and (has true (values .volumes)) (ne $.Values.persistence.accessMode "ReadWriteMany") }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "muaz.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "muaz.selector" $this | nindent 8 }}
      annotations:
        {{- include "muaz.podAnnotations" $this | nindent 8 }}
    spec:
      {{- include "muaz.pod" $this | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muaz.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "muaz.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http1}
{{- end }}
{{- end }}
