# Build it from the top of the repository, for each platform of your nodes:
#   docker buildx build --platform linux/amd64,linux/arm64 -f examples/webhook/Dockerfile -t YOUR_IMAGE --push .

# Nothing here is native code, so one build serves every platform.
FROM --platform=$BUILDPLATFORM node:24-slim AS build
WORKDIR /app
COPY package.json package-lock.json tsconfig.json ./
COPY src src
RUN npm ci --ignore-scripts && npm run build && npm prune --omit=dev --ignore-scripts

FROM node:24-slim
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
USER 1000
EXPOSE 8443
ENTRYPOINT ["node", "dist/cli/main.js", "webhook"]
