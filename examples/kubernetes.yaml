# Two replicas on CPUs behind a Service. Build the Dockerfile, push it, and name it in `image`.
# docs/deployment.md has the changes for GPUs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: octavo
spec:
  replicas: 2
  selector:
    matchLabels: {app: octavo}
  template:
    metadata:
      labels: {app: octavo}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: octavo
          image: octavo:0.1.0
          args: [HuggingFaceTB/SmolLM2-135M-Instruct, --max-model-len, "4096"]
          env:
            # Without this key in the Secret, anyone who can reach the Service may use it.
            - name: OCTAVO_API_KEY
              valueFrom:
                secretKeyRef: {name: octavo, key: api-key, optional: true}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: octavo, key: hf-token, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          # The threads and the cache follow these limits. Whole CPUs, requested in full, are the pod's own where the
          # kubelet's CPU manager is static.
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {cpu: "4", memory: 4Gi}
          # /health needs no key. It answers once the model is loaded, for which this allows 30 minutes of downloading.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The Service needs a moment to let go of the pod. Then SIGTERM gives the open requests 25 s.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "10"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /cache}
      volumes:
        # A persistent volume in its place spares each new pod the download.
        - name: models
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: octavo
spec:
  selector: {app: octavo}
  ports:
    - {name: http, port: 8000, targetPort: http}
