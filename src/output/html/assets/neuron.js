renderPage(`Neuron ${data.layer}.${data.neuron}`, renderNeuron(data));
