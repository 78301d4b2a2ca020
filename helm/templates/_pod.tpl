{{/* A pod's spec. With `args` it is a Job's, and otherwise a server's. */}}
{{- define "muaz.pod" -}}
{{- $v := .root.Values -}}
{{- $unit := .unit -}}
{{- $name := include "muaz.name" .root -}}
{{- $knative := and $unit.knative (not .args) -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with $unit.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with $v.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- if not $knative }}
terminationGracePeriodSeconds: {{ add $v.drainSeconds 10 }}
{{- end }}
{{- /* Knative takes a pod's security context only behind a feature flag, so it is left out unless a claim needs it. */}}
{{- if and $v.uid (or (not $knative) $v.persistence.enabled) }}
securityContext:
  fsGroup: {{ int $v.uid }}
  {{- /* Otherwise each start would open muaz's private files to the group. Knative refuses the field, and has no claim for them. */}}
  {{- if not $knative }}
  fsGroupChangePolicy: OnRootMismatch
  {{- end }}
{{- end }}
{{- with $v.podSpec }}
{{ toYaml . }}
{{- end }}
containers:
  - name: muaz
    image: {{ $v.image.repository }}:{{ $v.image.tag | default (print .root.Chart.AppVersion (ternary "" "-db" (empty (include "muaz.database" .root)))) }}
    imagePullPolicy: {{ $v.image.pullPolicy }}
    args: {{ .args | default (include "muaz.serverArgs" . | fromJsonArray) | toJson }}
    {{- include "muaz.environment" . | nindent 4 }}
    securityContext:
      runAsNonRoot: true
      {{- with $v.uid }}
      runAsUser: {{ int . }}
      runAsGroup: {{ int . }}
      {{- end }}
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    resources: {{ ternary $v.hub.resources $v.resources (and (eq $unit.role "hub") (not .args)) | toJson }}
    {{- if not .args }}
    ports:
      - {name: http1, containerPort: 47321}
    startupProbe:
      httpGet: {path: /healthz, port: 47321}
      periodSeconds: 1
      failureThreshold: 60
    livenessProbe:
      httpGet: {path: /healthz, port: 47321}
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: /readyz, port: 47321}
      {{- /* Without a period, Knative probes at once and often, so a sleeping tenant wakes sooner. */}}
      {{- if not $knative }}
      periodSeconds: 5
      timeoutSeconds: 6
      {{- end }}
    {{- if eq $unit.role "hub" }}
    {{- /* An idle hub exits at once, before the cluster has stopped sending to it. */}}
    lifecycle:
      preStop:
        exec: {command: [sleep, "5"]}
    {{- end }}
    {{- end }}
    volumeMounts:
      {{- range $volume, $_ := $unit.volumes }}
      - {name: {{ $volume }}, mountPath: /{{ $volume }}}
      {{- end }}
      - {name: pins, mountPath: /run/muaz/pins, readOnly: true}
      - {name: defaults, mountPath: /run/muaz/defaults, readOnly: true}
      {{- range $v.extraVolumeMounts }}
      - {{ toJson . }}
      {{- end }}
volumes:
  {{- range $volume, $isClaim := $unit.volumes }}
  - name: {{ $volume }}
    {{- if $isClaim }}
    persistentVolumeClaim: {claimName: {{ $unit.name }}-{{ $volume }}}
    {{- else }}
    emptyDir: {}
    {{- end }}
  {{- end }}
  - name: pins
    configMap: {name: {{ $name }}-pins}
  - name: defaults
    configMap: {name: {{ $name }}-defaults}
  {{- range $v.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "muaz.serverArgs" -}}
{{- $hub := .root.Values.hub -}}
{{- $upstream := include "muaz.upstream" .root -}}
{{- if ne .unit.role "hub" -}}
{{ list "gateway" "--host" "0.0.0.0" | toJson }}
{{- else if $upstream -}}
{{ list "hub" "--host" "0.0.0.0" "--upstream" $upstream | toJson }}
{{- else -}}
{{- $limits := list "--memory-mb" (int $hub.memoryMb) "--max-processes" (int $hub.maxProcesses) "--max-requests" (int $hub.maxRequests) -}}
{{ concat (list "hub" "--host" "0.0.0.0" "--idle-secs" (int $hub.idleSecs) "--max-live" (int $hub.maxLive)) $limits | toStrings | toJson }}
{{- end }}
{{- end }}

{{- define "muaz.environment" -}}
{{- $v := .root.Values -}}
{{- $unit := .unit -}}
{{- $env := dict
  "MUAZ_CONFIG_FILE" "/run/muaz/pins/pins.yaml"
  "MUAZ_DEFAULTS_DIR" "/run/muaz/defaults"
  "MUAZ_LOCAL_MODEL_ACCESS" "none"
  "MUAZ_SHUTDOWN_GRACE_SECS" (int $v.drainSeconds)
  "MUAZ_SCOPE" $unit.scope
  "MUAZ_PUBLIC_URL" $unit.publicUrl
  "MUAZ_STORE" (ternary $v.store.url "" (empty $unit.storeSecret)) -}}
{{- if ne $unit.role "hub" -}}
  {{- $_ := merge $env (dict "MUAZ_WORKSPACE_ROOT" ($v.pins.workspace_root | default "/workspace") "MUAZ_SANDBOX" $v.sandbox) -}}
{{- else if hasKey $unit.volumes "workspace" -}}
  {{- $_ := set $env "MUAZ_WORKSPACES" "/workspace" -}}
{{- end -}}
{{- if and (ne $unit.role "tenant") (not .args) -}}
  {{- $_ := merge $env $v.auth -}}
{{- end -}}
env:
  {{- range $name, $value := merge (deepCopy $v.env) $env }}
  {{- /* The user's own stay when empty, since an empty MUAZ_ALLOWED_URLS blocks every URL. */}}
  {{- if or (toString $value) (hasKey $v.env $name) }}
  {{- /* Kubernetes would expand $(NAME), and a scope is somebody's chosen name. */}}
  - {name: {{ quote $name }}, value: {{ toString $value | replace "$" "$$" | toJson }}}
  {{- end }}
  {{- end }}
  {{- with $unit.storeSecret }}
  - name: MUAZ_STORE
    valueFrom: {secretKeyRef: {name: {{ quote . }}, key: MUAZ_STORE}}
  {{- end }}
{{- if or $v.envSecret $unit.keysSecret }}
envFrom:
  {{- with $v.envSecret }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
  {{- with $unit.keysSecret }}
  - secretRef: {name: {{ quote . }}, optional: {{ $unit.keysAreOptional | default false }}}
  {{- end }}
{{- end }}
{{- end }}
