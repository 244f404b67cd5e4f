# One leads, and the other stands by on another node.
apiVersion: apps/v1
kind: Deployment
metadata: { name: shunter-scheduler }
spec:
  replicas: 2
  selector:
    matchLabels: { app: shunter-scheduler }
  template:
    metadata:
      labels: { app: shunter-scheduler }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9400" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add SHUNTER_* variables
      securityContext: { runAsNonRoot: true }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: shunter-scheduler }
      containers:
        - name: scheduler
          image: shunter
          args: [scheduler, --http, "0.0.0.0:9400"]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: shunter, key: redis-password }
            - { name: SHUNTER_URL, value: "redis://:$(REDIS_PASSWORD)@shunter-redis:6379/0" }
            - { name: SHUNTER_LOG_FORMAT, value: json }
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
            requests: { cpu: 500m, memory: 256Mi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: shunter-scheduler }
spec:
  minAvailable: 1
  selector:
    matchLabels: { app: shunter-scheduler }
