# What the servers and the Jobs share. Name your registry here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: porecall
images:
  - {name: porecall, newName: registry.example.org/porecall}
patches:
  - target: {kind: Deployment|Job}
    patch: |-
      - {op: add, path: /spec/template/spec/automountServiceAccountToken, value: false}
      - {op: add, path: /spec/template/spec/enableServiceLinks, value: false}
      - op: add
        path: /spec/template/spec/securityContext
        value:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001  # So that it can read the Secret, and write to new volumes.
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
      - op: add
        path: /spec/template/spec/containers/0/securityContext
        value:
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
      - {op: add, path: /spec/template/spec/volumes/-, value: {name: tmp, emptyDir: {}}}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: tmp, mountPath: /tmp}
