# kubectl create secret generic shunter \
#   --from-literal=redis-password="$(openssl rand -hex 24)" \
#   --from-literal=token="$(openssl rand -hex 24)"
# kubectl apply -k examples/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [redis.yaml, scheduler.yaml, worker.yaml, dashboard.yaml]
images:
  - name: shunter
    newName: registry.example.com/shunter # where you pushed the Dockerfile's image
    newTag: 0.1.0
