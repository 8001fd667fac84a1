apiVersion: v1
type: postrenderer/v1
name: image-placement
version: 2.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: node
      args: ['${HELM_PLUGIN_DIR}/post-render.js']
