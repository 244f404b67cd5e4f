# kubectl port-forward service/shunter-dashboard 8470
apiVersion: apps/v1
kind: Deployment
metadata: { name: shunter-dashboard }
spec:
  replicas: 1
  selector:
    matchLabels: { app: shunter-dashboard }
  template:
    metadata:
      labels: { app: shunter-dashboard }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would add SHUNTER_* variables
      securityContext: { runAsNonRoot: true }
      containers:
        - name: dashboard
          image: shunter
          args: [dashboard, --http, "0.0.0.0:8470"]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: { name: shunter, key: redis-password }
            - { name: SHUNTER_URL, value: "redis://:$(REDIS_PASSWORD)@shunter-redis:6379/0" }
            - { name: SHUNTER_LOG_FORMAT, value: json }
            - name: SHUNTER_TOKEN
              valueFrom:
                secretKeyRef: { name: shunter, key: token }
          ports: [{ name: http, containerPort: 8470 }]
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
            requests: { cpu: 100m, memory: 128Mi }
---
apiVersion: v1
kind: Service
metadata: { name: shunter-dashboard }
spec:
  selector: { app: shunter-dashboard }
  ports: [{ port: 8470, targetPort: http }]
