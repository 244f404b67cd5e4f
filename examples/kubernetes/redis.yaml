# One server. For failover, use a managed Redis or Sentinel instead, and change SHUNTER_URL.
apiVersion: v1
kind: Service
metadata: { name: shunter-redis }
spec:
  selector: { app: shunter-redis }
  ports: [{ port: 6379 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: shunter-redis }
spec:
  serviceName: shunter-redis
  selector:
    matchLabels: { app: shunter-redis }
  template:
    metadata:
      labels: { app: shunter-redis }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 999, fsGroup: 999 }
      containers:
        - name: redis
          image: redis:8-alpine
          args:
            - redis-server
            - --appendonly
            - "yes"
            - --maxmemory
            - 2gb
            - --maxmemory-policy
            - noeviction
            - --requirepass
            - $(REDISCLI_AUTH)
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: { name: shunter, key: redis-password }
          ports: [{ containerPort: 6379 }]
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
            periodSeconds: 2
          resources:
            requests: { cpu: "1", memory: 4Gi } # twice maxmemory, for rewriting the append-only file
            limits: { memory: 4Gi }
          volumeMounts: [{ name: data, mountPath: /data }]
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
