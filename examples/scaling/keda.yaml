# Scales a Deployment of workers with KEDA, in place of `shunter autoscale`. Prometheus must scrape
# `shunter scheduler --http`. Run `shunter register APP` first, as no worker is there to do it.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shunter-workers
spec:
  scaleTargetRef:
    name: shunter-workers
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 10
  # Kubernetes may remove a busy pod, which then drains. Give the pods a
  # terminationGracePeriodSeconds above their --drain-grace.
  cooldownPeriod: 300
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring:9090
        # Demand is only what is unmet, so alone it would remove workers as soon as they are enough.
        query: (sum(shunter_demand_slots) or vector(0)) + sum(shunter_slots{state="busy"})
        threshold: "4" # the slots that one worker holds
        ignoreNullValues: "false" # with no leader there is no value, which must not count as 0
