# One tenant's gateway that scales to zero: gcloud run services replace cloud-run.yaml
# On Knative, use the chart. See docs/hosting/scale-to-zero.md.

apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: muaz-team-a
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/minScale: "0"
        # The workspace is in one instance's memory.
        autoscaling.knative.dev/maxScale: "1"
        # A turn goes on after its client has left.
        run.googleapis.com/cpu-throttling: "false"
        run.googleapis.com/execution-environment: gen2
    spec:
      # Let it read these secrets and nothing else.
      serviceAccountName: muaz-team-a@PROJECT.iam.gserviceaccount.com
      timeoutSeconds: 3600
      containers:
        - image: REGISTRY/muaz:0.1.0-db
          resources:
            limits: {cpu: "1", memory: 1Gi}
          startupProbe:
            httpGet: {path: /healthz}
            periodSeconds: 1
            failureThreshold: 30
          env:
            - {name: MUAZ_SCOPE, value: team-a}
            - {name: MUAZ_PUBLIC_URL, value: "https://muaz-team-a.example.com"}
            - {name: MUAZ_WORKSPACE_ROOT, value: /workspace}
            - {name: MUAZ_LOCAL_MODEL_ACCESS, value: none}
            - {name: MUAZ_LOG_FORMAT, value: json}
            - name: MUAZ_STORE
              valueFrom: {secretKeyRef: {name: muaz-store, key: latest}}
            - name: MUAZ_SCOPE_KEY
              valueFrom: {secretKeyRef: {name: muaz-team-a-scope-key, key: latest}}
            - name: MUAZ_GATEWAY_TOKEN
              valueFrom: {secretKeyRef: {name: muaz-team-a-token, key: latest}}
