# kubectl apply -k infra/kubernetes, once the secrets of docs/nightly.md exist.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [server.yaml, workers.yaml]
images:
  - { name: opbench, newName: registry.example.com/opbench, newTag: "0.1.0" }
configMapGenerator:
  - name: opbench
    literals:
      - PREFECT_API_URL=http://prefect:4200/api
patches:
  - target: { kind: "Deployment|StatefulSet" }
    patch: |
      - { op: add, path: /spec/template/spec/automountServiceAccountToken, value: false }
      - { op: add, path: /spec/template/spec/enableServiceLinks, value: false }
      - op: add
        path: /spec/template/spec/securityContext
        value: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
