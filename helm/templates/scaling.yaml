{{- if include "muaz.replicated" . }}
{{- $this := dict "root" . "unit" (include "muaz.front" . | fromYaml) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "muaz.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "muaz.selector" $this | nindent 6 }}
{{- with .Values.hub.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "muaz.metadata" $this | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $this.unit.name }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int .cpuPercent }}}
{{- end }}
{{- end }}
{{- end }}
