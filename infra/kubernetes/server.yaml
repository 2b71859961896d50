apiVersion: apps/v1
kind: Deployment
metadata: { name: prefect }
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector: { matchLabels: { app: prefect } }
  template:
    metadata: { labels: { app: prefect } }
    spec:
      containers:
        - name: server
          image: opbench
          command: [prefect, server, start, --host, 0.0.0.0]
          env: # Each key is named, so that the server cannot start without a password.
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom: { secretKeyRef: { name: opbench, key: PREFECT_API_AUTH_STRING } }
            - name: PREFECT_SERVER_DATABASE_CONNECTION_URL
              valueFrom: { secretKeyRef: { name: prefect-database, key: url } }
            - { name: PREFECT_SERVER_UI_API_URL, value: /api }
          readinessProbe: { httpGet: { path: /api/health, port: 4200 } }
          resources: { requests: { cpu: 500m, memory: 1Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: prefect }
spec:
  selector: { app: prefect }
  ports: [{ port: 4200 }]
