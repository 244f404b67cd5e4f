# Make a copy for each kind of worker. For GPUs, add `nvidia.com/gpu` to the limits.
apiVersion: apps/v1
kind: Deployment
metadata: { name: shunter-workers }
spec:
  replicas: 2
  selector:
    matchLabels: { app: shunter-workers }
  template:
    metadata:
      labels: { app: shunter-workers }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9400" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add SHUNTER_* variables
      securityContext: { runAsNonRoot: true }
      shareProcessNamespace: true # so that the pause process reaps what tasks leave behind
      terminationGracePeriodSeconds: 300
      containers:
        - name: worker
          image: shunter
          args: [worker, examples/quickstart.py, --http, "0.0.0.0:9400"]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: shunter, key: redis-password }
            - { name: SHUNTER_URL, value: "redis://:$(REDIS_PASSWORD)@shunter-redis:6379/0" }
            - { name: SHUNTER_LOG_FORMAT, value: json }
            - { name: SHUNTER_WORKER_DRAIN_GRACE, value: 270s }
            - name: SHUNTER_WORKER_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: NODE
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
            - { name: SHUNTER_WORKER_LABEL, value: "node=$(NODE)" }
          ports: [{ name: http, containerPort: 9400 }]
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            limits: { cpu: "2", memory: 4Gi } # the worker offers these
