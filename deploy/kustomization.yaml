# kubectl apply -k deploy. docs/operations.md says what to set first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: hookway

resources:
  - kubernetes/network.yaml
  - kubernetes/proxy.yaml
  - kubernetes/redis.yaml
  - kubernetes/relay.yaml

images:
  - name: hookway-relay
    newName: registry.example.com/hookway-relay
    newTag: 0.1.0

configMapGenerator:
  - name: caddyfile
    files: [Caddyfile]
  - name: hookway
    literals: [HOOKWAY_DOMAIN=hooks.example.com]
