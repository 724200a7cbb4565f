apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
components: [../site]
# The number of shards is stated once, as `completions`.
replacements:
  - source: {kind: Job, fieldPath: spec.completions}
    targets:
      - select: {kind: Job}
        fieldPaths: [spec.template.spec.containers.0.args.0]
        options: {delimiter: /, index: 1}
