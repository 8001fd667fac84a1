// Places the service given as JSON in the first argument, from CommonJS.
const { placeService } = require('image-placement');

placeService(JSON.parse(process.argv[2])).then(({ spec }) => console.log(JSON.stringify(spec)));
