{{- /* Values that would lose data, leak a key or fail only once a pod starts. The schema has checked their shapes. */ -}}
{{- $v := .Values -}}
{{- $database := include "muaz.database" . -}}
{{- $children := and (eq $v.mode "hub") (not (include "muaz.upstream" .)) -}}
{{- $scopes := list -}}
{{- $secrets := compact (list $v.keysSecret $v.envSecret) -}}
{{- range include "muaz.units" . | fromJsonArray -}}
  {{- if eq .role "tenant" -}}
    {{- $scopes = append $scopes .scope -}}
    {{- $secrets = append $secrets .keysSecret -}}
    {{- if and .storeSecret (not $database) }}{{ fail "a tenant's storeSecret needs store.secret or store.url" }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- range list
  (list (and $v.store.url $v.store.secret) "set store.url or store.secret, not both")
  (list (and (eq $v.mode "gateway") $v.tenants) "tenants need the mode `tenants` or `hub`")
  (list (and (eq $v.mode "tenants") (not $v.tenants) (not $v.job.command)) "the mode `tenants` needs at least one entry in tenants")
  (list (ne (len $scopes) (len (uniq $scopes))) "tenants lists a scope twice")
  (list (ne (len $secrets) (len (uniq $secrets))) "keysSecret, envSecret and each tenant's keysSecret must be different Secrets, or a pod would hold another's keys")
  (list (and $v.tenants (gt (len (include "muaz.name" .)) 21)) "with tenants, the release's name has at most 21 characters: set fullnameOverride")
  (list (and (eq $v.mode "tenants") $v.auth) "auth would let one tenant's users into every pod: use the mode `hub`")
  (list (and (eq $v.mode "tenants") $v.publicUrl (not (contains "{scope}" $v.publicUrl))) "in the mode `tenants`, publicUrl must hold {scope}")
  (list (and (ne $v.mode "tenants") (contains "{scope}" $v.publicUrl)) "publicUrl holds {scope} only in the mode `tenants`")
  (list (and (ne $v.mode "tenants") (or $database (eq $v.mode "hub")) (not $v.keysSecret)) "the hub, or a gateway on a database, needs keysSecret with MUAZ_MASTER_KEY")
  (list (and (eq $v.mode "hub") $v.tenants (not $v.hub.podEach)) "a hub in front of tenants' pods needs hub.podEach")
  (list (and (or $v.tenants $v.hub.podEach) $v.hub.upstream) "set tenants or hub.upstream, not both")
  (list (and (eq $v.mode "hub") (not $children) (not $database)) "the hub and its tenants' pods must share a database: set store.secret or store.url")
  (list (and (include "muaz.replicated" .) (not $database)) "several replicas of the hub need a database: set store.secret or store.url")
  (list (and (include "muaz.replicated" .) $children (not (and $v.persistence.enabled (eq $v.persistence.accessMode "ReadWriteMany")))) "several replicas of the hub share the workspaces, so persistence.accessMode must be ReadWriteMany")
  (list (gt (int $v.hub.autoscaling.minReplicas) (int $v.hub.autoscaling.maxReplicas)) "hub.autoscaling.minReplicas is above maxReplicas")
  (list (and $children $v.pins.workspace_root) "under the hub each tenant has its own workspace, so pins.workspace_root cannot be set")
  (list (and $v.knative.enabled (eq $v.mode "gateway")) "knative.enabled is for tenants")
  (list (and $v.knative.enabled (not $database)) "a Knative Service needs a database: set store.secret or store.url")
  (list (and $v.knative.enabled (eq $v.mode "tenants") $v.ingress.enabled) "Knative gives each tenant its address, so ingress.enabled cannot be set")
  (list (and $v.ingress.enabled (not $v.publicUrl)) "ingress.enabled needs publicUrl")
-}}
  {{- if first . }}{{ fail (last .) }}{{ end -}}
{{- end -}}
