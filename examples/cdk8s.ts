// cdk8s synthesises synchronously, so resolve every image first and then place each object without awaiting.
import { ApiObject, App, Chart, JsonPatch } from 'cdk8s';
import { findImages, placeWorkloadSync, resolveImages } from 'image-placement';
import { startTestRegistry } from 'image-placement/testing';

async function placeChart(chart: Chart): Promise<void> {
  const objects = chart.node.findAll().filter((construct) => construct instanceof ApiObject);
  const images = await resolveImages(objects.flatMap((object) => findImages(object.toJson())));

  for (const object of objects) {
    const placed = placeWorkloadSync(object.toJson(), { images });
    for (const warning of placed.warnings) console.warn(`${object.name}: ${warning.message}`);
    if (!placed.changed) continue;
    // Placement writes under `spec`, a Pod's `metadata` and a PodTemplate's `template`.
    for (const field of ['metadata', 'spec', 'template']) {
      if (placed.spec[field]) object.addJsonPatch(JsonPatch.add(`/${field}`, placed.spec[field]));
    }
  }
}

const registry = await startTestRegistry({ images: { 'team/web:1': ['linux/amd64', 'linux/arm64'] } });
try {
  const app = new App();
  const chart = new Chart(app, 'shop');
  const labels = { app: 'web' };
  new ApiObject(chart, 'web', {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    spec: {
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { containers: [{ name: 'web', image: `${registry.host}/team/web:1` }] } },
    },
  });
  new ApiObject(chart, 'front', {
    apiVersion: 'v1',
    kind: 'Service',
    spec: { selector: labels, ports: [{ port: 80 }] },
  });

  await placeChart(chart);
  console.log(app.synthYaml());
} finally {
  await registry.close();
}
