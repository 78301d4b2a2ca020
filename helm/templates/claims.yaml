{{- range $unit := include "muaz.units" . | fromJsonArray }}
{{- range $volume, $isClaim := $unit.volumes }}
{{- if $isClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $unit.name }}-{{ $volume }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "muaz.selector" (dict "root" $ "unit" $unit) | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $.Values.persistence.accessMode }}]
  {{- with $.Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ get $.Values.persistence (print $volume "Size") }}
{{- end }}
{{- end }}
{{- end }}
